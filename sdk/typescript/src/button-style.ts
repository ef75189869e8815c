// A button's look. Light or dark follows the page's `color-scheme`.

export const STYLE = `
:host {
  --_accent: var(--hames-accent, light-dark(#2553d6, #8fb0ff));
  --_on-accent: var(--hames-on-accent, light-dark(#fff, #0d1526));
  --_surface: var(--hames-surface, light-dark(#fff, #1a1f29));
  --_text: var(--hames-text, light-dark(#171c26, #e8ebf1));
  --_border: var(--hames-border, light-dark(#d5dae3, #39414f));
  --_radius: var(--hames-radius, 8px);
  --_muted: color-mix(in srgb, var(--_text) 72%, var(--_surface));
  --_good: light-dark(#13733f, #5fd394);
  --_warn: light-dark(#8f5200, #f2bc62);
  --_bad: light-dark(#b92525, #ff9a94);
  display: block;
}
:host([hidden]), [hidden], ol:empty, dl:empty, p:empty { display: none !important; }
* { box-sizing: border-box; }
p, ol, dl, dd { margin: 0; padding: 0; }
:focus-visible { outline: 2px solid var(--_accent); outline-offset: 2px; }

button {
  min-height: 2.4em; padding: 0.35em 1em; font: inherit; font-weight: 600; cursor: pointer;
  color: var(--_text); background: var(--_surface); border: 1px solid var(--_border); border-radius: var(--_radius);
}
button:hover { background: color-mix(in srgb, var(--_text) 7%, var(--_surface)); }
.primary { color: var(--_on-accent); background: var(--_accent); border-color: transparent; }
.primary:hover { background: color-mix(in srgb, var(--_accent) 86%, var(--_text)); }
.quiet { min-height: 2em; margin: -0.25em -0.4em; padding: 0 0.6em; color: var(--_muted); border-color: transparent; }
button[aria-disabled="true"] {
  color: var(--_muted); background: color-mix(in srgb, var(--_text) 9%, var(--_surface)); cursor: default;
}
@media (pointer: coarse) { button, .quiet { min-height: 44px; } }

[part="panel"] {
  margin-top: 0.7em; padding: 0.8em 1em; max-width: 36em; line-height: 1.45; text-align: start; overflow-wrap: anywhere;
  color: var(--_text); background: var(--_surface); border: 1px solid var(--_border); border-radius: var(--_radius);
}
.head { display: flex; align-items: center; gap: 0.6em; }
[part="status"] { flex: 1; font-weight: 600; }
i {
  flex: none; display: grid; place-content: center; width: 1.15em; height: 1.15em; border-radius: 50%;
  font-style: normal; color: var(--_surface); background: var(--_tone, var(--_muted));
}
i::before { content: "!" / ""; font-size: 0.8em; font-weight: 700; }
:host([state="working"]) i {
  background: none; border: 2px solid var(--_border); border-top-color: var(--_accent); animation: spin 0.9s linear infinite;
}
:host([state="working"]) i::before { content: none; }
:host([state="done"]) i::before { content: "✓" / ""; }
:host([state="cancelled"]) i::before { content: "–" / ""; }
:host([state="done"]) { --_tone: var(--_good); }
:host([state="failed"]) { --_tone: var(--_bad); }
:host([state="approval"]), :host([state="lost"]) { --_tone: var(--_warn); }
@keyframes spin { to { rotate: 1turn; } }
@media (prefers-reduced-motion) { i { animation: none !important; } }

ol { margin: 0.5em 0 0 0.53em; padding-left: 1.15em; border-left: 1px solid var(--_border); list-style: none; }
li { display: flex; gap: 0.6em; padding: 0.1em 0; font-size: 0.93em; color: var(--_muted); }
ol:has([data-status="asking"]:only-child) { display: none; }
.note { flex: none; font-weight: 600; }
[data-status="ok"] .note { color: var(--_good); }
[data-status="error"] .note { color: var(--_bad); }
[data-status="asking"] .note, [data-status="outcome_unknown"] .note { color: var(--_warn); }

[part="approval"] {
  margin-top: 0.7em; padding: 0.8em; border-radius: var(--_radius);
  background: color-mix(in srgb, var(--_warn) 7%, var(--_surface));
  border: 1px solid color-mix(in srgb, var(--_warn) 40%, var(--_surface));
}
[part="approval"]:focus-visible { outline-offset: -1px; }
#action { font-weight: 600; }
dl { display: grid; grid-template-columns: fit-content(45%) 1fr; gap: 0.15em 1em; margin-top: 0.4em; }
dt { color: var(--_muted); }
dd, [part="detail"] { white-space: pre-wrap; }
[part="approval"] button { margin: 0.7em 0.5em 0 0; }
[part="detail"], [part="reconnect"] { margin-top: 0.6em; }
:host([state="failed"]) [part="detail"], :host([state="lost"]) [part="detail"] { font-size: 0.93em; color: var(--_muted); }
.spoken { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; }
`;
