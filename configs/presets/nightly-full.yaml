description: Every stage, on one cluster.
stages: [ingest, train, validate, sendrecv, signal]
defaults:
  # Few trainings use our tuned loader, so a Ray that slows ordinary pipelines would go unseen.
  ingest.reference_share: 1
rehearsal_defaults:
  ingest.reference_share: 0.125
