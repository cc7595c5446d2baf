# Values for deploy/chart: which lasso penalties could be the best, from S3 to S3?
job:
  args:
    - cvc
    - s3://my-bucket/table.parquet
    - --target=y
    - --model=lasso
    - --grid=alpha=1,0.3,0.1,0.03,0.01,0.003,0.001,0.0003
    - --seed=0
    - --store=s3://my-bucket/cvc.zarr
