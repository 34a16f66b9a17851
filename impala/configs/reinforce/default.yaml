# A return ends with its unroll, so unrolls are long.
unroll_length: 128
popart: false  # It is for V-trace, and a list of levels may ask for it.
