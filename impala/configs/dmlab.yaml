# DeepMind Lab runs on the original trainer's defaults, which are the defaults of every flag.
