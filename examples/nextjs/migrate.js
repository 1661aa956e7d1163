const { query } = require("./db");

query("CREATE TABLE IF NOT EXISTS visits (time timestamptz NOT NULL DEFAULT now())").then(() => console.log("migrated"));
