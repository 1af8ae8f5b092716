// Formats numbers for display.

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const cpus = (millicores) => count(millicores / 1000);
export const share = ({ used, total }) => used / total;

function scaled(amount, step, units) {
  const power = units.findLastIndex((_, index) => index === 0 || amount >= step ** index);
  return `${count(amount / step ** power)}${units[power]}`;
}

export const bytes = (amount) => scaled(amount, 1024, ["", "Ki", "Mi", "Gi", "Ti", "Pi"]);
export const rate = (bits) => scaled(bits, 1000, [" bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s"]);

export function amount(resource, number) {
  if (resource === "cpu") return number / 1000;
  return /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource) ? bytes(number) : number;
}

export const amounts = (resources) =>
  Object.entries(resources)
    .map(([resource, number]) => `${resource} ${amount(resource, number)}`)
    .join(", ");

export const utc = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= each) ?? [1, "s"];
  const number = Math.max(seconds, 0) / size;
  return `${count(size < 3600 ? Math.floor(number) : number)} ${unit}`;
}

const AFTER_TRIAL = /(?<=only [1-9]\d* fit together\.|For the next:).*/s;
const NODE_DETAIL = / \(\S+: .*?(\)(?=\.( \d|$))|$)/gs;

/** Whether a gang's refusal counts members as placed that never were, so that its nodes' numbers are not true. */
export const isOfTrial = (message = "") => AFTER_TRIAL.test(message);
export const withoutTrial = (message) => message.replace(AFTER_TRIAL, (rest) => rest.replace(NODE_DETAIL, ""));
