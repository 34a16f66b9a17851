# The IMPALA paper's protocol, although the games have ALE/*-v5 ids.
sticky_actions: 0.0
