"""The manual's page on running a service, as it stands, while the office keeps ordering."""

import contextlib
import datetime
import re
import subprocess

import pytest

from tests.functional import archives, harness, postgres
from tests.functional.harness import until

pytestmark = pytest.mark.slow

OFFICE = "host-3"
# A CGI script that answers with an order's number, once Postgres has committed it.
WEB_IMAGE = """
    mkdir debian; tar -xf {debian} -C debian
    psql=/usr/lib/postgresql/15/bin/psql
    tar -C debian -ch $(chroot debian ldd $psql | grep -o '/[^ ]*' | cut -c 2-) | tar -xC root
    cp debian$psql root/bin; rm -r debian
    mkdir -p root/w/cgi-bin; echo shop >root/w/index.html
    cat >root/w/cgi-bin/order <<'END'
#!/bin/sh
echo
PGCONNECT_TIMEOUT=2 psql -Atqc "insert into orders values ($QUERY_STRING) returning id" 2>/dev/null
END
    echo 'trap exit TERM; echo "web server $1"; httpd -f -p 80 -h /w & wait' >root/serve
    chmod +x root/w/cgi-bin/order
    layered --config.entrypoint sh --config.entrypoint /serve --config.cmd one; mv image web-1
    rm -r oci root/w/index.html
    layered --config.entrypoint sh --config.entrypoint /serve --config.cmd two
"""
# Prints the number and the time of each order that was acknowledged.
CUSTOMER = """
    n=0
    while sleep 0.3; do
        answer=$(timeout 3 busybox wget -Y off -qO- "$0?$n" 2>/dev/null)
        [ "$answer" != $n ] || echo $n $(date +%s)
        n=$((n + 1))
    done
"""


class Shop:
    def __init__(self, cloud):
        self.cloud, self.log = cloud, cloud.lab.log("customer")

    def server(self, name):
        (found,) = self.cloud.owner.compute.servers(name=f"^{name}$")
        return found

    def shown(self, name):
        return self.cloud.owner.nested_compute.get_server(self.server(name).id)

    @contextlib.contextmanager
    def ordered_from(self, address):
        words = ("on", OFFICE, "--", "sh", "-c", CUSTOMER, f"http://{address}:8080/cgi-bin/order")
        with (
            self.log.open("w") as output,
            subprocess.Popen(
                **harness.lab_command(self.cloud.lab.folder, *words), stdout=output
            ) as customer,
        ):
            try:
                yield
            finally:
                customer.terminate()

    def acknowledged(self):
        """By each order's number, its time."""
        return dict(map(int, each.split()) for each in self.log.read_text().split("\n")[:-1])

    def stored(self):
        return set(map(int, self.cloud.exec(self.server("db"), "psql -Atc 'table orders'").split()))

    def takes_orders(self):
        before = len(self.acknowledged())
        until(lambda: len(self.acknowledged()) > before + 2, 120)

    def has_lost_nothing(self):
        self.takes_orders()
        assert self.acknowledged().keys() <= self.stored()

    def remove(self):
        owner, ours = self.cloud.owner, self.cloud.owner.nested_compute
        for each in ours.backup_schedules():
            ours.delete_backup_schedule(each)
        until(lambda: not list(ours.backup_schedules()), 300)
        for each in owner.compute.servers(name="^(db|db-lost|web)$"):
            harness.Maker(self.cloud, None).delete_server(each)
        for each in ours.backups():
            ours.delete_backup(each)
        until(lambda: not list(ours.backups()), 120)
        for each in owner.network.networks(name="shop"):
            owner.network.delete_network(each)
        for each in owner.network.security_groups(name="shop"):
            owner.network.delete_security_group(each)


def upload_images(make, folder):
    """The second Postgres has one more file. The second web server lacks its front page."""
    cloud, first = make.cloud, postgres.archive(make.cloud, folder / "postgres")
    (folder / "version").write_text("2")
    add = f"umoci insert --image oci:it {folder}/version /version"
    pack = "skopeo --insecure-policy copy -q oci:oci:it oci-archive:second"
    subprocess.run(["sh", "-ec", f"{add}; {pack}"], cwd=first.parent, check=True)
    script = WEB_IMAGE.format(debian=postgres.packages(cloud))
    broken = archives.built(cloud, folder / "web", script)
    files = (first, first.with_name("second"), broken.with_name("web-1"), broken)
    for name, file in zip(("postgres-1", "postgres-2", "web-1", "web-2"), files, strict=True):
        image = cloud.admin.image.find_image(make.image(file, hw_vm_mode="exe"))
        cloud.admin.image.update_image(image, name=name)


def test_a_service_loses_no_order_through_all_that_the_page_does(cloud, make, nets, read, tmp_path):
    upload_images(make, tmp_path)
    zone, lan = make.zone(name="shop"), nets.lan("host-1", "host-2", OFFICE, line=("--delay", 20))
    for number in (1, 2):
        nets.tunnelled_host(zone, f"host-{number}", name=f"shop-{number}")
    reader = read("tutorials/service", values={"m1.small": make.flavor(ram=512, disk=2)})
    shop = Shop(cloud)
    make.cleanup.callback(shop.remove)
    ours = cloud.owner.nested_compute

    reader.follow("Start the database", "Start the web server")
    make.cleanup.enter_context(shop.ordered_from(lan.address("host-1")))
    db, web = shop.server("db"), shop.server("web")
    assert (cloud.machine_of(web), cloud.machine_of(db)) == ("host-1", "host-2")
    shop.has_lost_nothing()

    reader.follow("Change a setting")
    assert cloud.exec(db, "echo $TZ; touch /tmp/scratch") == "Europe/Paris\n"
    shop.has_lost_nothing()

    reader.follow("Update the image")
    assert cloud.exec(db, "cat /version; test ! -e /tmp/scratch") == "2"
    assert shop.server("db").addresses == db.addresses
    shop.has_lost_nothing()

    said = reader.follow("Survive a bad update", fails=["web-2"])
    assert re.search("web server one.*web server two.*web server one", said, re.DOTALL)
    assert (shop.server("web").status, shop.server("web").image.id) == ("ACTIVE", web.image.id)
    shop.has_lost_nothing()

    cloud.on("host-2", "sh", "-c", f'kill -STOP $(cut -d " " -f 1 {harness.process_file(db)})')
    until(lambda: (seen := shop.shown("db")).restarts and seen.health == "healthy", 180)
    assert "db healthy 1\n" in reader.follow("Notice a hang")
    shop.has_lost_nothing()

    reader.follow("Service a machine")
    assert cloud.moves(db) == ["confirmed", "confirmed"]
    assert cloud.machine_of(db) == "host-2"
    shop.has_lost_nothing()

    soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=30)
    reader.values["02:00"] = f"{soon:%H:%M}"
    reader.follow("Back it up every night")
    (backup,) = until(lambda: list(ours.backups(server_id=db.id, status="AVAILABLE")), 600)
    shop.has_lost_nothing()

    with cloud.stopped("host-2"):
        actions = cloud.owner.compute.server_actions
        until(lambda: "heal-waits" in [each.action for each in actions(db)], 300)

        reader.values["db-20270102-020001"] = backup.name
        reader.follow("Restore after losing a machine")

        shop.takes_orders()
        taken_at = datetime.datetime.fromisoformat(backup.taken_at).timestamp()
        before = {order for order, at in shop.acknowledged().items() if at < taken_at}
        print(len(before), "orders before the backup, which paused for", backup.paused_ms, "ms")
        assert len(before) > 20
        assert before <= shop.stored()
        assert cloud.exec(shop.server("db"), "cat /version; echo $TZ") == "2Europe/Paris\n"
        until(lambda: shop.shown("db").health == "healthy")
    reader.finish()
