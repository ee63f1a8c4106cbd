# shellcheck shell=bash
# The Python example agents' packages, and the linter and type checker for every Python file. It
# must run after the scripts that install the packages which those files import.
"$EVIGATE_TEST_PYTHON" -m pip install --quiet -r examples/pydantic-ai/requirements.txt ruff==0.17.8 mypy==2.5.0
mapfile -t python_files < <(git ls-files '*.py')
"$EVIGATE_TEST_PYTHON" -m ruff check --no-cache "${python_files[@]}"
"$EVIGATE_TEST_PYTHON" -m ruff format --no-cache --check "${python_files[@]}"
# mypy runs once per directory, because several directories contain an agent.py.
for directory in $(dirname "${python_files[@]}" | sort -u); do
  "$EVIGATE_TEST_PYTHON" -m mypy --strict --cache-dir "$TOOLS/mypy" "$directory"/*.py
done
