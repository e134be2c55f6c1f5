// The places that Back returns to. The page's own button and the browser's do the same.
const trail = [];

// Note how the page looks, before the element `origin` leads the reader elsewhere.
function rememberPlace(origin) {
  const place = {
    id: Math.random(),
    origin,
    originTop: origin.getBoundingClientRect().top,
    pageTop: scrollY,
    panel: $("found").firstElementChild,
    panelTop: $("found").scrollTop,
    status: [...$("matches").childNodes],
    query: $("search").value,
    picked,
    litRows,
    markedRow,
    // A reader who chose a row on the map may move the map, and it should then stay.
    sight: origin === $("view") ? null : map?.camera.sight(),
  };
  trail.push(place);
  $("back").hidden = false;
  history.replaceState({...history.state, returnsTo: place.id}, "");
  history.pushState({comesFrom: place.id}, "");
}

function forgetPlaces() {
  trail.length = 0;
  $("back").hidden = true;
}

// Return to the last place, with its scroll positions and its focus.
function goBack() {
  const place = trail.pop();
  $("back").hidden = !trail.length;
  $("found").firstElementChild.remove();
  place.panel.hidden = false;
  $("matches").replaceChildren(...place.status);
  $("found").scrollTop = place.panelTop;
  $("search").value = place.query;
  picked = place.picked;
  litRows = place.litRows;
  markedRow = place.markedRow;
  renameLabels();
  showSelection();
  if (place.sight) map.camera.look(place.sight);

  // The page may have grown meanwhile, so the origin tells the place, if it is still there.
  scrollTo(0, place.pageTop);
  if (place.origin.isConnected) {
    scrollBy(0, place.origin.getBoundingClientRect().top - place.originTop);
    place.origin.focus({preventScroll: true});
  }
}

function startTrail() {
  $("back").onclick = () => {
    const isLastStep = history.state?.comesFrom === trail.at(-1).id;
    goBack();
    if (isLastStep) history.back();  // so that the browser's button has no idle step
  };
  onpopstate = ({state}) => {
    while (trail.some(place => place.id === state?.returnsTo)) goBack();
  };
}
