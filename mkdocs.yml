site_name: mylib
use_directory_urls: false  # so that the pages open from disk
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_", "^__init__$"]
            merge_init_into_class: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
nav:
  - Start:
      - index.md
      - tutorials/first-agent.md
      - tutorials/own-env.md
      - tutorials/table.md
      - tianshou.md
      - troubleshooting.md
  - Guide:
      - commands.md
      - examples.md
      - concepts.md
      - spaces.md
      - replay.md
      - multi-agent.md
  - Algorithms:
      - algorithms/index.md
      - algorithms/dqn.md
      - algorithms/distributional.md
      - algorithms/ddpg.md
      - algorithms/sac.md
      - algorithms/ppo.md
      - algorithms/trpo.md
      - algorithms/offline.md
      - algorithms/imitation.md
      - algorithms/psrl.md
      - exploration.md
      - lwm.md
      - tabular.md
  - Offline data:
      - offline.md
      - tables.md
      - evaluation.md
  - Envs:
      - atari.md
      - minigrid.md
      - volumes.md
  - Runs:
      - resuming.md
      - shipping.md
      - distributed.md
      - reports.md
  - How to:
      - how-to/own-env.md
      - how-to/own-algorithm.md
      - how-to/own-bonus.md
  - Facts:
      - results.md
      - performance.md
      - file-format.md
      - limits.md
  - Project:
      - architecture.md
      - contributing.md
  - Reference:
      - reference/arguments.md
      - reference/data.md
      - reference/env.md
      - reference/policy.md
      - reference/net.md
      - reference/exploration.md
      - reference/losses.md
      - reference/evaluation.md
      - reference/trainer.md
      - reference/logger.md
      - reference/run.md
      - reference/distributed.md
      - reference/tabular.md
      - reference/core.md
