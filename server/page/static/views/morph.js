// Changes a tree of nodes as little as will make it equal another, so that a selection, the focus
// and what has been scrolled all stay.

/** @type {(parent: Node, wanted: (Node | string)[]) => void} */
export function morph(parent, wanted) {
  const old = [...parent.childNodes];
  wanted.forEach((each, at) => {
    const node = typeof each === "string" ? new Text(each) : each;
    if (old[at]) morphNode(old[at], node);
    else parent.appendChild(node);
  });
  for (const node of old.slice(wanted.length)) node.remove();
}

/** @type {(old: ChildNode, wanted: Node) => void} */
function morphNode(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old instanceof Text && wanted instanceof Text) {
    let same = wanted.data.startsWith(old.data) ? old.length : 0;
    while (same < old.length && old.data[same] === wanted.data[same]) same++;
    old.replaceData(same, old.length, wanted.data.slice(same));
  } else if (old.cloneNode().isEqualNode(wanted.cloneNode())) {
    morph(old, [...wanted.childNodes]);
  } else {
    old.replaceWith(wanted);
  }
}
