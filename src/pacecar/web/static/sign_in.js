// The server never sees an address's fragment, so the form has to carry it.
"use strict";

document.forms[0].elements.next.value += location.hash;
