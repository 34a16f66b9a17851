vtrace_lambda: 0.95
popart: false  # It is for V-trace, and a list of levels may ask for it.
