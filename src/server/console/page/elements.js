// Functions for the page's elements, which the other scripts share.

export const element = (id) => document.getElementById(id);

/** Sets an element's text. Unchanged text is left alone, so that it can be selected and is not read aloud again. */
export function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/**
 * Drops the second click of a double click where it would do what nobody meant: on a button that acts once, or on
 * whatever the first click uncovered. Open loop, Hold and Park take every click.
 */
export function dropSecondClicks() {
  let clicked = null;
  const judge = (event) => {
    const target = event.target.closest("button") ?? event.target;
    const isUnmeant = event.detail > 1 && (target !== clicked || target.matches(".once"));
    if (event.detail === 1) clicked = target;
    if (isUnmeant && !target.matches("#open, #hold, #park, input")) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", judge, { capture: true });
}
