// Source code and terminal output.

import { toJsxRuntime } from "hast-util-to-jsx-runtime";
import bash from "highlight.js/lib/languages/bash";
import c from "highlight.js/lib/languages/c";
import go from "highlight.js/lib/languages/go";
import ini from "highlight.js/lib/languages/ini";
import java from "highlight.js/lib/languages/java";
import json from "highlight.js/lib/languages/json";
import python from "highlight.js/lib/languages/python";
import rust from "highlight.js/lib/languages/rust";
import typescript from "highlight.js/lib/languages/typescript";
import yaml from "highlight.js/lib/languages/yaml";
import { createLowlight } from "lowlight";
import { memo, useLayoutEffect, useRef, type ReactNode } from "react";
import { Fragment, jsx, jsxs } from "react/jsx-runtime";

import { visible } from "../format";
import { CopyButton } from "./basics";

const lowlight = createLowlight({ bash, c, go, ini, java, json, python, rust, typescript, yaml });
lowlight.registerAlias({ typescript: ["js", "jsx", "mjs", "javascript"], c: ["cpp", "cc", "hpp"], bash: ["shell"] });

/** Grammars take more than linear time on some input. */
const MOST_COLOURED = 5000;

export const Coloured = memo(function Coloured({ text, language }: { text: string; language?: string }): ReactNode {
  const shown = visible(text);
  if (!language || text.length > MOST_COLOURED || !lowlight.registered(language)) return shown;
  return toJsxRuntime(lowlight.highlight(language, shown), { Fragment, jsx, jsxs });
});

export function Code({ text, language }: { text: string; language?: string }) {
  return (
    <div className="code">
      <pre tabIndex={0}>
        <Coloured text={text} language={language} />
      </pre>
      <CopyButton text={text} />
    </div>
  );
}

/** Output, which shows its end while it grows. */
export function Terminal({ text, running }: { text: string; running?: boolean }) {
  const box = useRef<HTMLPreElement>(null);
  useLayoutEffect(() => {
    if (running) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text, running]);
  return (
    <pre className="terminal" tabIndex={0} ref={box}>
      {visible(text.replaceAll("\r\n", "\n").trimEnd())}
    </pre>
  );
}
