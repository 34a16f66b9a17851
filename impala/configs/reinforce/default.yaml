# A return ends with its unroll, so unrolls are long.
unroll_length: 128
