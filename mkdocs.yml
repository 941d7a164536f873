site_name: nighttrain
site_dir: build/site
strict: true
hooks: [manual/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples]
extra_css: [manual/site.css]

theme:
  name: material
  font: false  # web fonts would be requested from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

plugins:
  - search:
      separator: '[\s\-,:=/`"()\[\]]+|\.(?!\d)'  # so that keep_best finds checkpoint.keep_best

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the same anchors as GitHub's

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Tasks:
      - docs/jobs.md
      - docs/act-on-an-alert.md
      - docs/ab.md
      - docs/fine-tuning.md
      - docs/language-models.md
      - docs/ingest.md
      - docs/p2p.md
      - docs/health.md
      - docs/selftest.md
      - docs/scheduling.md
      - docs/notifications.md
      - docs/aws.md
      - docs/kubernetes.md
      - docs/extending.md
  - Reference:
      - docs/settings.md
      - docs/settings-reference.md
      - docs/commands.md
      - docs/metrics.md
      - docs/python-api.md
      - docs/cluster-files.md
      - docs/data.md
      - docs/report.md
      - docs/formats.md
      - docs/glossary.md
  - Explanation:
      - docs/architecture.md
      - docs/clusters.md
      - docs/alerts.md
      - docs/training.md
      - docs/decoding.md
      - docs/benchmarks.md
      - docs/tested.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
