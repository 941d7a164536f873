# A nightly of two scripts, and nothing else: nighttrain run nightly --config jobs.yaml
stages: [with-ray, with-torchrun]

jobs:
  with-ray:
    run: python train_ray.py --epochs 2
    metrics: {loss: lower}
  with-torchrun:
    run: python train_torchrun.py
    launcher: torchrun
    metrics: {loss: lower}

alerts:
  limits:
    - {metric: with-ray.loss, max: 0.3}
    - {metric: with-torchrun.loss, max: 0.3}
