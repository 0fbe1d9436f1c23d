#!/bin/sh
# An adapter for the `http` kind, as a CGI script. It answers GET /cgi-bin/pools/POOL from
# HAProxy's statistics page, which needs `stats show-legends` to show addresses.

# A balancer that does not answer must be an error, never an empty or unknown pool.
if ! stats=$(timeout 2 wget -qO- "$STATS_URL"); then
  printf 'Status: 502 Bad Gateway\r\n\r\n'
  exit
fi

printf '%s\n' "$stats" | awk -F, '
  NR == 1 { for (i = 1; i <= NF; i++) column[$i] = i }
  NR == 1 { is_table = "addr" in column }
  "/" $1 != ENVIRON["PATH_INFO"] { next }
  $2 == "BACKEND" { known = 1 }
  # A slot in maintenance keeps its last address, which another slot may be serving.
  $column["status"] ~ /^MAINT/ { next }
  match($column["addr"], /:[0-9]+$/) && $2 != "BACKEND" {
    address = substr($column["addr"], 1, RSTART - 1)
    port = substr($column["addr"], RSTART + 1)
    gsub(/[][]/, "", address)
    status = $column["status"]
    state = status == "UP" ? "healthy" : status == "no check" ? "unchecked" : "unhealthy"
    if ($column["weight"] == 0) state = "unhealthy"
    target = "{\"address\": \"%s\", \"port\": %d, \"state\": \"%s\", \"reason\": \"%s\"}"
    targets = targets (targets ? ", " : "") sprintf(target, address, port, state, status)
  }
  END {
    if (!is_table) printf "Status: 502 Bad Gateway\r\n\r\n"
    else if (known) printf "Content-Type: application/json\r\n\r\n{\"targets\": [%s]}\n", targets
    else printf "Status: 404 Not Found\r\n\r\n"
  }'
