// A session's pages are in a secret folder, which a link from a notice or a bookmark lacks. The browser remembers that
// folder here, where no other port can read it, so such a link needs no second sign-in. The pages work without it.

// Only the sign-in page has a `next`.
function rememberOrRejoin(place) {
  const key = `session of ${new URL(place.top, location)}`;
  const here = new URL(place.root, location).href;
  const remembered = localStorage.getItem(key);
  if (place.next === undefined) {
    localStorage.setItem(key, here);
  } else if (remembered === here) {
    localStorage.removeItem(key); // That session has ended.
  } else if (remembered) {
    location.replace(remembered + place.next);
  }
}

rememberOrRejoin(document.currentScript.dataset);
