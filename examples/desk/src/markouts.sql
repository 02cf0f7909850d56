-- What each fill had gained half a second later, at the mid. It waits two seconds for quotes that are late.
CREATE STREAM markouts WITH ('allowed_lateness' = '2 seconds') AS
  SELECT f.id, f.account, f.quantity * ((q.bid_price + q.ask_price) * 0.5 - f.price) AS markout
  FROM fills f ASOF JOIN QUOTES(orders) q
    ON q.instrument = f.instrument AND f.__commit_timestamp + INTERVAL '500' MILLISECONDS >= q.__commit_timestamp
