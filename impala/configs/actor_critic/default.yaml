vtrace_lambda: 0.95
