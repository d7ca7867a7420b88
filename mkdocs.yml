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
  - Start:
      - Home: index.md
      - See the shortcut, and cure it: tutorial.md
      - From your own file to a report: your-file.md
      - Glossary: glossary.md
  - Guides:
      - Diagnosing wrong answers: diagnosis.md
      - Removing the shortcut: revision.md
      - Comparing methods in a study: studies.md
      - Reading a report: reports.md
      - Running the paper's experiment: paper.md
      - Your own files of problems: files.md
      - Your own prompts and answers: text.md
      - Pretrained models: pretrained.md
      - Several devices: scaling.md
      - With your own Trainer: lightning.md
      - Adding your own parts: extending.md
      - Auditing a model's answers: audit.md
      - Recipes: recipes.md
  - Reference:
      - Commands, configs and runs: runs.md
      - Tasks: tasks.md
      - Maskings, decoders and measures: methods.md
      - Options: options.md
      - API: api.md
      - Speed: performance.md
      - Changelog: changelog.md
  - Evidence: results.md
  - Contributing:
      - Development: development.md
      - Architecture: architecture.md
