"""What the benchmarks need to run other trainers beside ours."""
