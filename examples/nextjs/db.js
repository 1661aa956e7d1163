const { setTimeout } = require("node:timers/promises");
const { Pool } = require("pg");

const pool = new Pool({ connectionString: process.env.DATABASE_URL, allowExitOnIdle: true });
const startingUp = "57P03";

// PostgreSQL listens before it has recovered, and turns queries away until then.
exports.query = async function query(text) {
  try {
    return await pool.query(text);
  } catch (error) {
    if (error.code !== startingUp) throw error;
    await setTimeout(200);
    return query(text);
  }
};
