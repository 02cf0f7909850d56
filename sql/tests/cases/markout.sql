-- After feeding a LOBSTER file with two trades.
-- The quote before each trade: (10.02, 10.00, 10.02) and (10.04, 10.03, 10.04).
SELECT t.price, q.bid_price, q.ask_price
FROM trades t ASOF JOIN QUOTES(orders) q ON q.instrument = t.instrument AND t.__commit_timestamp > q.__commit_timestamp;
-- The quote two seconds after it: (10.02, 10.03, 10.04) and (10.04, 10.03, 10.04).
SELECT t.price, q.bid_price, q.ask_price
FROM trades t ASOF JOIN QUOTES(orders) q
  ON q.instrument = t.instrument AND t.__commit_timestamp + INTERVAL '2' SECONDS >= q.__commit_timestamp;
