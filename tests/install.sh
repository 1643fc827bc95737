#!/usr/bin/env bash
# Installs the programs that tests drive: a terminal, ps, git, a C compiler, bubblewrap, PostgreSQL, PgBouncer,
# systemd, two browsers, nginx, sshd, two more shells, and User-Mode Linux, whose kernel has an NFS server and client.
set -euo pipefail
PATH=$PATH:/usr/sbin
missing=()
for pair in tmux:tmux ps:procps git:git cc:gcc bwrap:bubblewrap chromium:chromium firefox-esr:firefox-esr \
  nginx:nginx-light ip:iproute2 kmod:kmod linux.uml:user-mode-linux pgbouncer:pgbouncer systemctl:systemd \
  sshd:openssh-server fish:fish tcsh:tcsh openssl:openssl dbus-daemon:dbus-daemon; do
  command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || missing+=(postgresql)
[ ${#missing[@]} != 0 ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
  echo "The tests need ${missing[*]}. This script can install them only as root on Debian." >&2
  exit 1
fi
# The tests start a server of their own, so the package is not to make or start one.
mkdir -p /etc/postgresql-common/createcluster.d
echo "create_main_cluster = false" >/etc/postgresql-common/createcluster.d/pacecar-tests.conf
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" libc6-dev fonts-dejavu-core >/dev/null
# These packages have no such setting, and start a server where they can.
for pair in pgbouncer:pgbouncer nginx:nginx-light ssh:openssh-server; do
  if [[ " ${missing[*]} " = *" ${pair#*:} "* ]]; then
    invoke-rc.d "${pair%:*}" stop || true
    update-rc.d "${pair%:*}" disable
  fi
done
