"""What knows no estimator: input checks, errors, precision, memory, sampling and processes. Nothing here is public."""
