# `make docs` builds the manual into site/. It needs no network, and the site loads nothing from other hosts.
site_name: pacecar
site_description: Run a batch of ML jobs anywhere, watch each one live, and know whether it got worse.
strict: true
use_directory_urls: false  # so that the pages open from the disk too, though search needs a server
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
watch: [src]

theme:
  name: material
  font: false
  icon: {logo: material/flag-checkered}
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: black}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black}
extra_css: [manual.css]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight:
      extend_pygments_lang: [{name: yml, lang: yaml}]
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - migrating.md
  - How-tos:
      - Run jobs:
          - python.md
          - suites.md
          - tasks.md
          - search.md
          - training.md
          - environments.md
      - Use a cluster:
          - pools.md
          - clusters.md
          - hosts.md
          - engines/slurm.md
          - engines/kubernetes.md
          - engines/htcondor.md
          - engines/ray.md
      - Catch regressions:
          - gates.md
          - history.md
          - nightly.md
          - pull-requests.md
          - dashboard.md
          - dashboard-batches.md
      - Evaluate models:
          - evaluations.md
          - llm.md
          - agents.md
          - rl.md
          - evaluations-in-ci.md
  - Troubleshooting: troubleshooting.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - commands.md
      - metrics.md
      - failures.md
      - glossary.md
  - How it works:
      - reliability.md
      - statistics.md
      - performance.md
      - architecture.md
      - engines/writing.md
