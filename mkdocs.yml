site_name: mdm-reasoning
site_dir: build/site
use_directory_urls: false  # so that the site can be read from its folder
theme: {name: mkdocs, color_mode: auto, highlightjs: false, navigation_depth: 2}
exclude_docs: "*.py"
hooks: [docs/site.py]
markdown_extensions: [tables, toc]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
nav:
  - Home: index.md
  - Learn:
      - From your CSV to a report: tutorial.md
      - Glossary: glossary.md
      - Removing the shortcut: revision.md
      - Diagnosis and reports: diagnosis.md
  - Use:
      - Commands, configs and runs: runs.md
      - Presets: presets.md
      - Tasks: tasks.md
      - Methods: methods.md
      - Your own prompts and answers: text.md
      - Pretrained models: pretrained.md
      - Your own problems: files.md
      - Studies: studies.md
      - With your own Trainer: lightning.md
      - Several devices: scaling.md
      - The faithfulness audit: audit.md
  - Extend:
      - Tasks, maskings, decoders, denoisers: extending.md
      - Writing a layout: layouts.md
      - API reference: api.md
      - Architecture: architecture.md
      - Development: development.md
      - Changelog: changelog.md
  - Evidence:
      - Results: results.md
      - The paper's experiment: paper.md
      - Performance: performance.md
