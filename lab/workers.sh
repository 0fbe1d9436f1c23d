# shellcheck shell=bash
# Sourced by lab/cluster: the further nodes of LAB_WORKERS, and their faults.
#
# A worker has its own network, mount, PID, UTS and IPC namespaces, containerd, kubelet and kube-proxy.
# worker-N is 10.0.0.1N on one bridge, and its pods are in 10.244.N.0/24. The first node is 10.0.0.1
# there: outside the pods' range, or kube-proxy would take a balancer on it for a pod.

workers() { seq -f 'worker-%g' "${LAB_WORKERS:-0}"; }

check_workers() {
  [[ ${LAB_WORKERS:-1} =~ ^[1-9]$ ]] || fail "LAB_WORKERS must be from 1 to 9, not '$LAB_WORKERS'"
  [ -z "${LAB_WORKERS:-}" ] || [ -z "${LAB_IPV6:-}" ] || fail "LAB_WORKERS and LAB_IPV6 do not go together"
}

# Routes the pods of every worker but $1.
route_pods() {
  local worker
  for worker in $(workers); do
    [ "$worker" = "$1" ] || ip route add "10.244.${worker#*-}.0/24" via "10.0.0.1${worker#*-}"
  done
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

start_workers() {
  local worker
  ip link add nodes address 02:00:00:00:01:00 type bridge
  ip address add 10.0.0.1/24 dev nodes
  ip link set nodes up
  route_pods node
  for worker in $(workers); do
    mkdir -p "$worker" "log/$worker"
    ln -s "../log/$worker" "$worker/log"
    ln -s ../kubeconfig "$worker/"
    mkfifo "$worker/control"
    power_on "$worker"
  done
}

wait_for_workers() {
  local worker
  for worker in $(workers); do wait_for "$worker" test -e "$worker/ready"; done
}

has_own_network() { [ "$(readlink "/proc/$1/ns/net")" != "$(readlink /proc/self/ns/net)" ]; }

# In process 1 of the cluster, so that a worker ends with it. The lock is held while the worker has power.
power_on() {
  (flock 7 && exec unshare --net --mount --pid --uts --ipc --mount-proc --kill-child "$SELF" boot-worker "$DIR" "$1") \
    7>"$1/power" </dev/null >>"$1/log/boot.log" 2>&1 &
  wait_for "$1's network" has_own_network $!
  # With a new MAC address, a revived node would be cut off until its neighbours forgot the old one.
  ip link add "$1" type veth peer name eth0 address "02:00:00:00:01:0${1#*-}" netns $!
  ip link set "$1" master nodes up
}

has_power() { ! flock -n "$DIR/$1/power" true; }

# Process 1 of a worker's namespaces. Its folder is its disk, and outlasts it.
boot_worker() {
  local order
  # shellcheck disable=SC2034 # start_node reads them.
  NODE=$1 DIR=$DIR/$1 NODE_IP=10.0.0.1${1#*-} POD_RANGES=10.244.${1#*-}.0/24
  cd "$DIR" || exit
  echo "$NODE" >/proc/sys/kernel/hostname
  wait_for "the cable" ip link set eth0 up
  ip link set lo up
  ip address add "$NODE_IP/24" dev eth0
  ip route add 10.244.0.0/24 via 10.0.0.1
  ip route add 10.96.0.0/16 dev eth0
  route_pods "$NODE"
  start_node
  touch ready
  while read -r order; do
    # shellcheck disable=SC2154 # start_node sets it.
    case $order in
      kill) exit ;;
      stop-proxy) kill -STOP "$proxy" ;;
      start-proxy) kill -CONT "$proxy" ;;
    esac
  done <>control
}

# The verb `node`. An order that changes nothing is no error.
node() {
  running || fail "no cluster runs in $DIR"
  [ $# = 2 ] || usage
  [[ $1 = worker-[1-9] && -p $DIR/$1/control ]] || fail "the cluster has no worker '$1'"
  case $2 in
    kill)
      has_power "$1" || return 0
      # The cable first, or the kernel would close each connection politely.
      on_node ip link delete "$1"
      echo kill >"$DIR/$1/control"
      flock "$DIR/$1/power" rm -f "$DIR/$1/ready" ;;
    revive)
      has_power "$1" || echo "revive $1" >"$DIR/control"
      wait_for "$1" test -e "$DIR/$1/ready" ;;
    cut | join | stop-proxy | start-proxy)
      has_power "$1" || fail "$1 is dead; revive it first"
      case $2 in
        cut) on_node ip link set "$1" nomaster ;;
        join) on_node ip link set "$1" master nodes ;;
        *) echo "$2" >"$DIR/$1/control" ;;
      esac ;;
    *) usage ;;
  esac
}
