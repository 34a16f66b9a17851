"""Actors on other machines, through Ray.

    group ─── unrolls ───► hub ───► FleetSource, in the learner
      ▲                     │           │
      └────── weights ──────┴───────────┘

A group is one process with its own workers and its own copy of the policy. All groups together
are the fleet.
"""
