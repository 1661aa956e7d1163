import { query } from "../db";

export const dynamic = "force-dynamic";

export default async function Page() {
  await query("INSERT INTO visits DEFAULT VALUES");
  const { rows } = await query("SELECT count(*) FROM visits");
  return <h1>{`count: ${rows[0].count}`}</h1>;
}
