// Fields that hold a number. They are text fields, because a browser's own number field silently drops any
// character that it does not expect, and so turns 0,3 into 3.

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** Returns the field's number, which may have a decimal point or a decimal comma. Any other text gives null. */
export function numberIn(field) {
  const text = field.value.trim().replace(",", ".").replaceAll("−", "-");
  return NUMBER.test(text) && Number.isFinite(Number(text)) ? Number(text) : null;
}

/** Says why a field has no number. */
export function whyNoNumber(field) {
  const text = field.value.trim();
  const fault = text ? `“${text}” is not a number` : "is empty";
  return `the ${field.id} ${fault}. Write it like 0.3 or 0,3.`;
}

/** Lets the up and down arrows change the field's number by `step`. */
export function stepByArrows(field, step) {
  field.addEventListener("keydown", (event) => {
    const sign = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    const value = numberIn(field);
    if (!sign || value === null) return;
    event.preventDefault();
    field.value = Number((value + sign * step).toFixed(12));
    field.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
