# shellcheck shell=bash
# Sourced by the scripts that start something in the background.

# Runs the command $1 however this shell ends, with its exit code in $status. A second signal does not cut it short.
on_exit() {
  # shellcheck disable=SC2064
  trap "status=\$?; trap '' INT TERM HUP; $1" EXIT
  trap "trap '' INT TERM HUP; exit 130" INT
  trap "trap '' INT TERM HUP; exit 143" TERM HUP
}

# Ends this shell's background jobs, each with its process group if it leads one, and waits while they clean up.
stop_jobs() {
  local job running deadline
  running=$(jobs -pr)
  for job in $running; do
    kill -- "-$job" 2>/dev/null || kill "$job" 2>/dev/null || true
  done
  wait
  # A group can outlive its leader, and what buildah starts ignores SIGTERM.
  deadline=$((SECONDS + 20))
  for job in $running; do
    while kill -0 -- "-$job" 2>/dev/null && [ $SECONDS -lt $deadline ]; do sleep 0.2; done
    kill -KILL -- "-$job" 2>/dev/null || true
  done
}
