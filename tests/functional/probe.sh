# Prints what a container is given, as lines of a key and its value.
while read -r _ _ _ _ place options _; do
    echo "mount:$place ${options%%,*}"
done </proc/self/mountinfo
for each in $(find /dev -maxdepth 2 ! -path '/dev/pts/*'); do
    stat -c 'device:%n %F %a' "$each"
done
for each in /etc/*; do
    echo "file:$each there"
done
echo "name:localhost $(grep -c "^127.0.0.1.*localhost" /etc/hosts)"
echo "name:own $(grep -cw "$(hostname)" /etc/hosts) $(grep -cx "$(hostname)" /etc/hostname)"
env | sed "s/=/ /; s/^/env:/; s/ $(hostname)$/ its name/"
sed -n 's/^Max \([a-z ]*[a-z]\)  *\([0-9u][^ ]*\)  *\([^ ]*\).*/\1=\2 \3/p' /proc/self/limits |
    while IFS='=' read -r name values; do echo "limit:$(echo "$name" | tr ' ' -) $values"; done
sed -n 's/^\(SigBlk\|SigIgn\|CapEff\|CapBnd\|NoNewPrivs\|Seccomp\|Umask\):\s*/process:\1 /p' /proc/1/status
echo "process:identity $$ $(id) $PWD $(tty)"
echo "size:/dev/shm $(stat -f -c %b /dev/shm)"
for each in ip_unprivileged_port_start ping_group_range; do
    echo "sysctl:$each $(cat /proc/sys/net/ipv4/$each)"
done
echo end
