#!/bin/sh
# The standard workload: a web server that ends at once on SIGTERM, as many do.
#
#   /                       the pod's name
#   /ready, /health         200 while the file exists; $ABSENT lists those that start missing
#   /cgi-bin/set?FILE       creates the file, and /cgi-bin/unset?FILE removes it
#   /cgi-bin/slow?SECONDS   the pod's name, late
#   /cgi-bin/pause?SECONDS  the headers at once, and the pod's name late
#   /cgi-bin/exit?CODE      ends the container
#   /sigterm                exists once SIGTERM has come, with $IGNORE_SIGTERM set
# shellcheck disable=SC2016,SC2086
mkdir -p /tmp/www/cgi-bin
cd /tmp/www || exit
hostname >index.html
touch ready health
rm -f -- ${ABSENT:-}
mkfifo /tmp/exit

cgi() {
  printf '#!/bin/sh\n%s\nprintf "Content-Type: text/plain\\r\\n\\r\\n"\nhostname\n' "$2" >"cgi-bin/$1"
  chmod +x "cgi-bin/$1"
}
cgi set 'touch "../$QUERY_STRING"'
cgi unset 'rm -f "../$QUERY_STRING"'
cgi slow 'sleep "$QUERY_STRING"'
cgi pause 'printf "Content-Type: text/plain\r\n\r\n."; sleep "$QUERY_STRING"; exec hostname'
cgi exit 'echo "$QUERY_STRING" >/tmp/exit'

if [ -n "${IGNORE_SIGTERM:-}" ]; then trap 'touch sigterm' TERM; else trap 'exit 0' TERM; fi
httpd -p 8080
until read -r code <>/tmp/exit; do :; done
exit "$code"
