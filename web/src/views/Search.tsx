// Finds words in any session.

import { SearchIcon, SearchX } from "lucide-react";
import { useContext } from "react";
import { Link } from "wouter";

import { joined, lastName } from "../format";
import { useCall } from "../server/queries";
import { Sessions, titleOf } from "../server/sessions";
import { useWatched, Watched } from "../store";
import { Empty, Loaded, useSettled } from "../ui/basics";
import { Body, Header } from "../ui/Page";

/** It outlasts the view, so that going back from a hit shows the others again. */
const typed = new Watched("");

function Marked({ text, query }: { text: string; query: string }) {
  const words = query
    .split(/\s+/)
    .map((word) => word.replace(/[^\p{L}\p{N}]/gu, (mark) => `\\u{${mark.codePointAt(0)!.toString(16)}}`));
  return text
    .split(new RegExp(`(${words.join("|")})`, "iu"))
    .map((piece, at) => (at % 2 ? <mark key={at}>{piece}</mark> : piece));
}

export function Search() {
  const text = useWatched(typed);
  const sessions = useContext(Sessions);
  const query = useSettled(text.trim());
  const hits = useCall("session/search", query ? { query, limit: 60 } : undefined, { keepPreviousData: true });
  const about = (id: string) => sessions?.find(({ session }) => session === id);
  return (
    <>
      <Header title="Search" about="Messages, replies, calls and their results" />
      <Body narrow>
        <label className="folder large">
          <SearchIcon />
          <input
            autoFocus
            type="search"
            aria-label="Search all sessions"
            placeholder="Search all sessions"
            maxLength={500}
            value={text}
            onChange={(event) => typed.set(event.target.value)}
          />
        </label>
        {query && (
          <Loaded query={hits}>
            {(hits) =>
              hits.length ? (
                <div className="card list">
                  {hits.map(({ session, seq, excerpt }) => (
                    <Link key={`${session} ${seq}`} href={`/s/${session}/chat/${seq}`}>
                      <div className="muted clip">
                        {about(session)
                          ? joined(lastName(about(session)!.folder), titleOf(about(session)))
                          : "An agent’s session"}
                      </div>
                      <Marked text={excerpt} query={query} />
                    </Link>
                  ))}
                </div>
              ) : (
                <Empty icon={SearchX} title="Nothing holds all of those words" />
              )
            }
          </Loaded>
        )}
      </Body>
    </>
  );
}
