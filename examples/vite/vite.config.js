// Vite refuses host names that it was not told of. The leading dot admits forks and previews too.
const domain = new URL(process.env.TORPOR_URL ?? "http://vite.localhost").hostname.replace(/^[^.]*/, "");

export default { server: { host: true, allowedHosts: [domain] } };
