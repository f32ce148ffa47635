/** The hosts that callers reach through the forward proxy, and that are not upstreams. */

/** @import {Status, UnguardedHost} from "./api.js" */
import { find, list, write } from "./dom.js";
import { count, duration, parseTime } from "./format.js";

const MOST_HOSTS = 50;

/** @param {UnguardedHost["callers"][number]} caller */
const spell = ({ name, calls }) => `${name}: ${count(calls)}`;

/**
 * @param {Status} status
 * @param {number} now
 */
export function showHosts({ unguarded_hosts: hosts, upstreams }, now) {
  find("#hosts").hidden = !hosts.length && upstreams.length > 0;
  find("#hosts-seen").hidden = !hosts.length;
  find("#hosts-none").hidden = hosts.length > 0;
  const shown = hosts.slice(0, MOST_HOSTS);
  list(find("#hosts tbody"), "#host-row", shown, ({ url }) => url, (row, host) => {
    write(find("code", row), host.url);
    list(find(".callers", row), "#caller-row", host.callers, ({ name }) => name, (item, caller) => {
      write(find("bdi", item), spell(caller));
    });
    write(find(".calls", row), count(host.calls));
    write(find(".tunnels", row), count(host.tunnels));
    write(find(".seen", row), `${duration(now - parseTime(host.last_seen))} ago`);
  });
  const cut = `Showing the ${MOST_HOSTS} most called of ${count(hosts.length)}.`;
  write(find("#hosts-note"), hosts.length > MOST_HOSTS ? cut : "");
}
