import numpy as np
import pandas as pd
import pytest

from daskconform.fitting.preprocessing.short_texts import LEAST_ROWS, factorize_short_texts

ALIKE = ["", "\0", "a", "a\0", "é", "e", *("x" * length + end for length in range(32) for end in "yz")]


def column(texts):
    return pd.Series(texts, dtype="string[pyarrow]").sample(2 * LEAST_ROWS, replace=True, random_state=0)


@pytest.mark.parametrize("texts", [ALIKE, [None, *ALIKE], [None], [""], [str(own) for own in range(1024)]])
def test_codes_and_levels_are_those_of_pandas(texts):
    whole = column(texts)
    for values in (whole, whole.iloc[77:-5], pd.concat([whole.iloc[9:], whole]), whole.mask(whole.index == 0)):
        (codes, levels), expected = factorize_short_texts(values), pd.factorize(values)
        np.testing.assert_array_equal(codes, expected[0])
        assert levels.tolist() == expected[1].tolist()


@pytest.mark.parametrize("texts", [["a", "x" * 33], [str(own) for own in range(1025)]], ids=["long", "many"])
def test_other_texts_are_left_to_pandas(texts):
    assert factorize_short_texts(column(texts)) is None
