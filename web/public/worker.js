// Lets the installed app open, and say what to do, while `hames web` is not running. It keeps no session's data.

const FILES = ["/", "/app.js", "/app.css", "/app.woff2", "/icon.svg"];

async function keepFresh(request) {
  const cache = await caches.open("page");
  try {
    const response = await fetch(request);
    if (response.ok) await cache.put(request, response.clone());
    return response;
  } catch (error) {
    return (await cache.match(request, { ignoreVary: true })) ?? Promise.reject(error);
  }
}

self.addEventListener("install", (event) => event.waitUntil(Promise.all(FILES.map(keepFresh))));

self.addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  // By its path alone, so that no pairing code is kept as part of an address.
  if (origin === location.origin && FILES.includes(pathname)) event.respondWith(keepFresh(pathname));
});
