# After `make install`: pip install pre-commit && pre-commit install
# The hooks are the tools in .venv, so they have the versions that CI has.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, language: system, entry: .venv/bin/ruff check --fix --force-exclude, types: [python]}
      - {id: ruff-format, name: ruff format, language: system, entry: .venv/bin/ruff format --force-exclude, types: [python]}
      - {id: mypy, name: mypy, language: system, entry: .venv/bin/mypy, types: [python], pass_filenames: false}
      - {id: imports, name: direction of imports, language: system, entry: .venv/bin/lint-imports, types: [python], pass_filenames: false}
