"""Actors on other machines, through Ray.

    group ── parcels of unrolls ──► hub ──► intake, in the learner
      ▲                              │          │
      └────────── weights ───────────┴──────────┘

A group is one process with its own workers and its own copy of the policy.
"""
