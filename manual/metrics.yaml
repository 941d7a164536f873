# What each built-in metric means. tests/test_docs.py checks that none is missing, and the tests that run the stages
# check each unit, direction and role (the list in `is`) against what was measured.

jobs:
  about: >-
    `NAME` is the name of [your job](jobs.md). The metrics that you list for it are recorded too, as `NAME.loss` and so
    on, with the role `watched`. Steps are timed after the first tenth of them. A figure is missing if the script does
    nothing that it could be measured on; see [What is measured](jobs.md#what-is-measured).
  metrics:
    NAME.steps_per_s:
      is: [steps/s, higher, headline]
      meaning: The rate of optimizer steps, including the waits for data and the checkpoints between them.
    NAME.seconds:
      is: [s, lower, watched]
      meaning: How long the command ran. It is the headline of a job that takes no optimizer steps.
    NAME.first_step_s:
      is: [s, lower, part]
      meaning: The time from the start of the command until every rank had taken a step.
    NAME.step_s:
      is: [s, lower, part]
      meaning: The time of one step, without waits for data and checkpoints.
    NAME.data_wait_share:
      is: ["", lower, part]
      meaning: The share of the timed steps that was spent waiting for a `DataLoader` or for Ray Data.
    NAME.checkpoint_blocked_s:
      is: [s, lower, part]
      meaning: The total time for which checkpoints held up training.
    NAME.slowest_rank_lag_s:
      is: [s, lower, detail]
      meaning: How much later than the other ranks the slowest one reached `backward` in each step.

ingest:
  about: >-
    Each figure is the median over the timed passes, unless it describes the warm-up, the object store or the nodes. Those
    of the passes have the label `loader`. See [Measure ingest](ingest.md).
  metrics:
    ingest.rows_per_s:
      is: [rows/s, higher, headline]
      meaning: >-
        The rows that all trainers received in a pass, divided by the time from their common start until the last one
        finished.
    ingest.reference_rows_per_s:
      is: [rows/s, higher, watched]
      meaning: >-
        The same for the stock Ray Data pipeline, with the step skipped, in passes of as many rows as its label `rows`
        says. It is measured if `ingest.reference_share` is above 0, as in the nightly.
    ingest.upstream_rows_per_s:
      is: [rows/s, higher, derived]
      meaning: >-
        The throughput as Ray's benchmark defines it, from rank 0's timers without its first batch, and with rows
        computed from its steps.
    ingest.spread:
      is: [ratio, lower, detail]
      meaning: How much the throughput varied between passes, as (max − min) / median. It needs two passes or more.
    ingest.rows:
      is: [rows, higher, derived]
      meaning: The number of rows that were delivered in a pass.
    ingest.skipped_rows:
      is: [rows, lower, watched]
      meaning: The number of unreadable rows that were skipped in a pass.
    ingest.first_batch_s:
      is: [s, lower, watched]
      meaning: The time until every trainer had its first batch.
    ingest.cold_first_batch_s:
      is: [s, lower, detail]
      meaning: The time until every trainer had its first batch in the warm-up pass.
    ingest.accelerator_utilization:
      is: [ratio, higher, watched]
      meaning: >-
        Compute time divided by total time, without the first step. At 0.9 or more, the GPUs count as fed. It is not
        measured with `ingest.step: skip`.
    ingest.operator_ms_per_row:
      is: [ms, lower, part]
      meaning: The time to read or to decode one row, as the label `operator` says. Your own loader has none.
    ingest.requests:
      is: [requests, lower, detail]
      meaning: The number of requests to S3 in a pass, retries included. This and the next four need data on S3.
    ingest.request_retries:
      is: [requests, lower, detail]
      meaning: How many of them were retries, after a SlowDown or another passing error.
    ingest.fetched_mb:
      is: [MB, lower, detail]
      meaning: How much those requests fetched.
    ingest.request_p50_ms:
      is: [ms, lower, part]
      meaning: The median time from sending a request until its answer begins.
    ingest.request_p99_ms:
      is: [ms, lower, part]
      meaning: The 99th percentile of that time.
    ingest.wait_p50_ms:
      is: [ms, lower, detail]
      meaning: The median wait for a batch, after the first.
    ingest.wait_p99_ms:
      is: [ms, lower, detail]
      meaning: The 99th percentile of that wait.
    ingest.wait_max_ms:
      is: [ms, lower, detail]
      meaning: The longest such wait.
    ingest.object_store_peak_mb:
      is: [MB, lower, detail]
      meaning: The peak use of Ray's object store over all nodes, sampled every three seconds.
    ingest.spilled_mb:
      is: [MB, lower, detail]
      meaning: How much the object store spilled to disk during the stage.
    cluster.peak_data_nodes:
      is: [nodes, lower, detail]
      meaning: The largest number of data nodes during the stage.
    cluster.data_node_seconds:
      is: [s, lower, detail]
      meaning: The node-seconds that the data nodes used.
    cluster.initial_data_nodes:
      is: [nodes, lower, detail]
      meaning: The number of data nodes at the start. It is measured only if they autoscale.
    cluster.fixed_data_node_seconds:
      is: [s, lower, detail]
      meaning: >-
        The node-seconds that a fixed group of the maximum size would have used. It is measured only if the data nodes
        autoscale.
    cluster.first_data_node_s:
      is: [s, lower, detail]
      meaning: The time until the autoscaler added the first data node.
    cluster.last_data_node_s:
      is: [s, lower, detail]
      meaning: The time until the data nodes reached their peak.

sizing:
  about: See [Sizing](ingest.md#sizing).
  metrics:
    sizing.data_nodes:
      is: [nodes, lower, watched]
      meaning: The recommended number of data nodes. It is missing if no number would be enough.
    sizing.rows_per_s_of_one_node:
      is: [rows/s, higher, watched]
      meaning: The throughput that one data node supplies.
    sizing.prediction_error:
      is: [ratio, lower, detail]
      meaning: The relative difference between the predicted and the measured throughput.

train:
  about: >-
    These have the labels `mode` (the value of `checkpoint.mode`) and `validation` (the value of `validation.fn`). Figures
    for checkpoints are medians over all checkpoints. See [Training, checkpoints and validation](training.md).
  metrics:
    train.tokens_per_s:
      is: [tokens/s, higher, headline]
      meaning: The same as `train.rows_per_s` in tokens, for a workload that has them. The rate in rows then raises no alert.
    train.mfu:
      is: [ratio, higher, derived]
      meaning: The model's arithmetic as a share of its GPUs' peak. It is left out where either is not known.
    train.goodput:
      is: [ratio, higher, detail]
      meaning: The share of the stage's wall clock, over all its tries, that went into steps which counted.
    train.lost_s:
      is: [s, lower, detail]
      meaning: The rest of the wall clock. The label `to` is start-up, data wait, checkpoints or recovery.
    train.rows_per_s:
      is: [rows/s, higher, headline]
      meaning: The rate at which all trainers together took rows after the warm-up, including the loop's pauses.
    train.warm_up_s:
      is: [s, lower, detail]
      meaning: The time of the first tenth of the steps, or of the first 50 if that is less. It includes any compilation.
    train.peak_gpu_memory_gib:
      is: [GiB, lower, watched]
      meaning: The most memory that torch's tensors held on any trainer's GPU. It is measured only on real GPUs.
    train.loss:
      is: [nats, lower, watched]
      meaning: The mean loss over the steps that led to the last checkpoint. For images with DDP, it is rank 0's.
    train.step_s:
      is: [s, lower, part]
      meaning: The median time of a step after the warm-up, while no upload was running. CUDA events time it on a GPU.
    train.final_wait_s:
      is: [s, lower, part]
      meaning: >-
        The time from the end of the last pause until Ray Train returned. It covers uploads, validations, the read-back
        check and the shutdown.
    train.total_s:
      is: [s, lower, watched]
      meaning: The time from the first step until Ray Train returned.
    checkpoint.blocked_s:
      is: [s, lower, headline]
      meaning: How long training paused for a checkpoint, including `ray.train.report`.
    checkpoint.durable_s:
      is: [s, lower, watched]
      meaning: The time from the start of a checkpoint until its manifest was written.
    checkpoint.step_slowdown:
      is: [ratio, lower, part]
      meaning: The time of a step during an upload, divided by the time of a step without one.
    validation.blocked_s:
      is: [s, lower, watched]
      meaning: >-
        How long training paused for a validation. It is measured only with `validation.fn: inline`.

validate:
  about: >-
    These have the label `validation`. Every number that your own validation function returns is recorded too, as
    `validation.NAME`. See [Validation](training.md#validation).
  metrics:
    validation.perplexity:
      is: ["", lower, headline]
      meaning: The perplexity per token of the best checkpoint of a language model.
    validation.accuracy:
      is: [ratio, higher, headline]
      meaning: The top-1 accuracy of the best checkpoint.
    validation.loss:
      is: [nats, lower, watched]
      meaning: The mean cross-entropy of the best checkpoint.
    validation.duration_s:
      is: [s, lower, watched]
      meaning: The median time to validate one checkpoint.

sendrecv:
  about: >-
    These have the labels `transport`, `bytes`, `direction` and `link`. See [What is measured](p2p.md#what-is-measured).
  metrics:
    sendrecv.latency_us:
      is: [µs, lower, watched]
      meaning: The median latency of a message.
    sendrecv.latency_p99_us:
      is: [µs, lower, detail]
      meaning: The 99th percentile of that latency.
    sendrecv.bandwidth_gb_s:
      is: [GB/s, higher, derived]
      meaning: The bandwidth at the median latency. A GB is 10⁹ bytes.
    sendrecv.bus_bandwidth_gb_s:
      is: [GB/s, higher, derived]
      meaning: The two-way bandwidth as nccl-tests counts it, which is that of one of the two messages.

signal:
  about: >-
    These have the labels `transport`, `pattern`, `channels` and `link`. See [What is measured](p2p.md#what-is-measured).
  metrics:
    signal.latency_us:
      is: [µs, lower, watched]
      meaning: The median latency of one step of signals.
    signal.latency_p99_us:
      is: [µs, lower, detail]
      meaning: The 99th percentile of that latency.

collectives:
  about: >-
    These have the labels `operation`, `bytes`, `transport` and `scope`. The scope is `cluster` for all ranks together, and
    `node` for the slowest node's own ranks. See [Collectives](p2p.md#collectives).
  metrics:
    collectives.latency_us:
      is: [µs, lower, watched]
      meaning: The median time of a call, on the slowest rank.
    collectives.algorithm_bandwidth_gb_s:
      is: [GB/s, higher, derived]
      meaning: The size of the whole array over that time, which nccl-tests calls `algbw`.
    collectives.bus_bandwidth_gb_s:
      is: [GB/s, higher, derived]
      meaning: That bandwidth, corrected for the operation and the number of ranks, which nccl-tests calls `busbw`.

health:
  about: >-
    The rates are those of the slowest device of each type, which the label `device` names. See [Check the
    nodes](health.md).
  metrics:
    health.findings:
      is: ["", lower, detail]
      meaning: How many things were found that do not fail the stage.
    health.matmul_tflops:
      is: [TFLOPS, higher, watched]
      meaning: The rate of matrix products, in fp16 on a GPU and in fp32 on one CPU core.
    health.memory_gb_s:
      is: [GB/s, higher, watched]
      meaning: The bytes that a copy within the device's memory reads and writes.
    health.host_to_device_gb_s:
      is: [GB/s, higher, watched]
      meaning: The rate of copies from pinned host memory.
