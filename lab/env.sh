# shellcheck shell=bash
# Sourced by every script here: where the programs are, and how to fail.

LAB=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=lab/jobs.sh
. "$LAB/jobs.sh"
export LAB_KUBERNETES=${LAB_KUBERNETES:-1.34.3}
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/readygate-lab
KUBERNETES=$CACHE/kubernetes-$LAB_KUBERNETES
UNPACKED=$CACHE/debian
HAPROXY=$CACHE/haproxy-${LAB_HAPROXY:-}
CONTAINERD=$CACHE/containerd-${LAB_CONTAINERD:-}

# These come first because their versions matter. Every other program on PATH wins over the cache.
export PATH=$KUBERNETES/bin:${LAB_HAPROXY:+$HAPROXY/bin:}${LAB_CONTAINERD:+$CONTAINERD/bin:}$PATH:/usr/sbin:/sbin:$CACHE/bin:$CACHE/tools/cargo/bin
PATH=$PATH:$UNPACKED/usr/bin:$UNPACKED/usr/sbin:$UNPACKED/bin
if [ -d "$UNPACKED/usr/lib/$(uname -m)-linux-gnu" ]; then
  LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$UNPACKED/usr/lib/$(uname -m)-linux-gnu
  export LD_LIBRARY_PATH
fi

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

need_root() {
  [ "$(id -u)" = 0 ] || fail "root is needed $1. Run the same command after: sudo -E env \"PATH=\$PATH\""
}

# Prints the comment that opens the running script.
usage() {
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit 2
}

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) fail "only x86_64 and aarch64 are supported, not $(uname -m)" ;;
  esac
}

cni_folder() {
  local folder
  for folder in /usr/lib/cni /opt/cni/bin /usr/libexec/cni "$UNPACKED/usr/lib/cni"; do
    [ ! -x "$folder/bridge" ] || { echo "$folder"; return; }
  done
  return 1
}

# The busybox of a test image has no libraries beside it.
static_busybox() {
  local program
  for program in $(type -ap busybox); do
    ldd "$program" >/dev/null 2>&1 || { echo "$program"; return; }
  done
  return 1
}

# Boots a cluster in a new folder, $WORK/cluster, and removes both however the script ends.
temporary_cluster() {
  WORK=$(mktemp -d "${TMPDIR:-/tmp}/readygate.XXXXXX")
  CLUSTER=$WORK/cluster
  on_exit remove_cluster
  "$LAB/cluster" up "$CLUSTER" --node
}

# In the background, because bash holds a trap back while it waits for a foreground command.
# In a session of its own, so that it gets its own share of the CPU beside the guests of other clusters.
on_cluster() {
  local status=0
  setsid "$LAB/cluster" exec "$CLUSTER" "$@" &
  guest=$!
  wait "$guest" || status=$?
  guest=
  return "$status"
}

remove_cluster() {
  # First, or it would report the cluster's end as its own failure.
  [ -z "${guest:-}" ] || { kill -KILL "$guest" && wait "$guest"; } 2>/dev/null || true
  "$LAB/cluster" down "$CLUSTER"
  rm -rf "$WORK"
}
