"""Write a simulated regression table as Parquet: 40 features, of which the first five matter."""

import argparse

import dask.dataframe as dd
import numpy as np
import pandas as pd

ROWS_PER_FILE = 100_000
FEATURES = [f"x{j}" for j in range(40)]


def simulate(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS_PER_FILE, len(FEATURES)))
    y = X[:, :5] @ [2, -1, 0.5, 0.1, 0.02] + rng.standard_normal(ROWS_PER_FILE)
    return pd.DataFrame(X, columns=FEATURES).assign(y=y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the folder to write, such as s3://my-bucket/table.parquet")
    parser.add_argument("--files", type=int, default=10, help="each has 100,000 rows and takes 33 MB")
    args = parser.parse_args()
    dd.from_map(simulate, range(args.files)).to_parquet(args.url, write_index=False, use_dictionary=False)
