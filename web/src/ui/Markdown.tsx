// A model's Markdown. It becomes React elements and never HTML, and nothing in it loads by itself.

import { Image } from "lucide-react";
import { memo, type ReactNode } from "react";
import ReactMarkdown, { type Components } from "react-markdown";
import gfm from "remark-gfm";

import { Contained } from "./basics";
import { Code } from "./Code";

/** The parser takes quadratic time on long runs of brackets, marks or nested blocks. Such text is shown as it is. */
function isTooHard(text: string): boolean {
  return text.length > 100_000 || (text.match(/[[\]*_~<>`]/g)?.length ?? 0) > 6000 || /^[ >*+\-\d.]{200}/m.test(text);
}

function Outward({ address, children }: { address: unknown; children: ReactNode }) {
  if (typeof address !== "string" || !/^(https?:\/\/|mailto:)/i.test(address)) return <span>{children}</span>;
  return (
    <a href={address} title={address} target="_blank" rel="noreferrer noopener">
      {children}
    </a>
  );
}

const heading = ({ children }: { children?: ReactNode }) => <h2>{children}</h2>;
const components: Components = {
  h1: heading,
  a: ({ href, children }) => <Outward address={href}>{children}</Outward>,
  img: ({ src, alt }) => (
    <Outward address={src}>
      <Image /> {alt || "image"} (not loaded)
    </Outward>
  ),
  input: ({ checked }) => <span>{checked ? "☑" : "☐"}</span>,
  table: ({ children }) => (
    <div className="wide" tabIndex={0}>
      <table>{children}</table>
    </div>
  ),
  pre: ({ node }) => {
    const code = node?.children[0];
    if (code?.type !== "element") return null;
    const text = code.children.map((child) => (child.type === "text" ? child.value : "")).join("");
    return (
      <Code text={text.replace(/\n$/, "")} language={String(code.properties.className).replace("language-", "")} />
    );
  },
};

export const Markdown = memo(function Markdown({ text }: { text: string }) {
  const plain = <p className="as-typed">{text}</p>;
  if (isTooHard(text)) return plain;
  return (
    <div className="prose">
      <Contained instead={plain}>
        <ReactMarkdown remarkPlugins={[gfm]} components={components}>
          {text}
        </ReactMarkdown>
      </Contained>
    </div>
  );
});

/** Text that is still growing. Only its last block is parsed again for each piece. */
export function GrowingMarkdown({ text }: { text: string }) {
  const fences = [...text.matchAll(/^ *```/gm)];
  const end = Math.max(0, text.lastIndexOf("\n\n", fences.length % 2 ? fences.at(-1)!.index : undefined));
  const isInFence = fences.filter(({ index }) => index < end).length % 2;
  const cut = isInFence ? 0 : end;
  return (
    <>
      {cut > 0 && <Markdown text={text.slice(0, cut)} />}
      <Markdown text={text.slice(cut)} />
    </>
  );
}
