version: 1

cluster:
  file: cluster.yaml

# Without these two, the data is generated and results go to NIGHTTRAIN_HOME.
# data: {path: photos}
# storage: {uri: s3://ml-platform/nighttrain, endpoint: "http://127.0.0.1:9000"}

train:
  model: my_model:build
  image_size: 48

validation:
  fn: my_validation:balanced_accuracy
  metrics: {worst_recall: higher}

code:
  benchmarks: {tasks: my_benchmarks:task_round_trip}

schedule:
  cron: 30 2 * * *
  timezone: Europe/Paris

ingest/fixed:
  ingest: {step: emulated}
