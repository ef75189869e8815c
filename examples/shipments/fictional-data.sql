-- Every company, shipment, price and event here is made up. Dates count from the first start.

INSERT INTO shipments VALUES
  ('SH-2041', 'Quillfeather Medical', 'Infusion pumps', 840, 'Rotterdam', 'Milan', 'Slowwater Barge', date('now', '+2 days'), date('now', '+6 days')),
  ('SH-2057', 'Brambleworth Cycles', 'E-bike batteries', 2300, 'Gdańsk', 'Lyon', 'Tinwhistle Rail', date('now', '+3 days'), date('now', '+6 days')),
  ('SH-2063', 'Mossgiel Roasters', 'Green coffee', 5400, 'Antwerp', 'Vienna', 'Oxbow & Otter', date('now', '+4 days'), date('now', '+6 days')),
  ('SH-2038', 'Lanternfish Optics', 'Lens blanks', 310, 'Hamburg', 'Porto', 'Paper Kite Air', date('now', '+1 days'), date('now', '+1 days')),
  ('SH-2049', 'Thistledown Textiles', 'Wool fabric', 3900, 'Leeds', 'Prato', 'Oxbow & Otter', date('now', '+3 days'), date('now', '+2 days')),
  ('SH-2052', 'Pebblewick Ceramics', 'Floor tiles', 11200, 'Valencia', 'Ghent', 'Tinwhistle Rail', date('now', '+5 days'), date('now', '+5 days')),
  ('SH-2066', 'Cloudberry Instruments', 'Weather stations', 460, 'Tampere', 'Graz', 'Hare & Hedgehog', date('now', '+6 days'), date('now', '+5 days')),
  ('SH-2070', 'Quillfeather Medical', 'Sterile tubing', 1250, 'Rotterdam', 'Kraków', 'Hare & Hedgehog', date('now', '+7 days'), date('now', '+7 days'));

INSERT INTO services VALUES
  ('SV-11', 'SH-2041', 'Hare & Hedgehog', 'Express road', date('now', '+2 days'), 1480, 1200),
  ('SV-12', 'SH-2041', 'Paper Kite Air', 'Air', date('now', '+1 days'), 3920, 2000),
  ('SV-13', 'SH-2041', 'Tinwhistle Rail', 'Rail', date('now', '+4 days'), 690, 9000),
  ('SV-14', 'SH-2041', 'Oxbow & Otter', 'Van', date('now', '+2 days'), 540, 600),
  ('SV-21', 'SH-2057', 'Oxbow & Otter', 'Road', date('now', '+3 days'), 2150, 6000),
  ('SV-22', 'SH-2057', 'Hare & Hedgehog', 'Express road', date('now', '+2 days'), 3340, 2500),
  ('SV-31', 'SH-2063', 'Tinwhistle Rail', 'Rail', date('now', '+4 days'), 1120, 20000),
  ('SV-32', 'SH-2063', 'Hare & Hedgehog', 'Express road', date('now', '+3 days'), 2760, 7000);

INSERT INTO records VALUES
  ('R-101', 'SH-2041', NULL, 'Tracking', 'Unloaded at Mannheim: low water has stopped barges on the Rhine.'),
  ('R-102', 'SH-2041', NULL, 'Contract', 'Each day after the promised date costs a penalty of €900.'),
  ('R-103', 'SH-2041', 'SV-11', 'Carrier', 'On time in 47 of its last 50 runs from Mannheim to Milan.'),
  ('R-104', 'SH-2041', 'SV-12', 'Carrier', 'Space is held on tonight''s flight from Frankfurt.'),
  ('R-105', 'SH-2041', 'SV-13', 'Carrier', 'Track works in the Alps delayed 4 of its last 10 trains.'),
  ('R-106', 'SH-2041', 'SV-14', 'Carrier', 'Only one van is free, and loads cannot be split.'),
  ('R-201', 'SH-2057', NULL, 'Tracking', 'Held at Poznań: the wagon failed its brake inspection.'),
  ('R-202', 'SH-2057', NULL, 'Contract', 'Dangerous goods, class 9. Assembly stops one day after the promised date.'),
  ('R-203', 'SH-2057', 'SV-21', 'Carrier', 'Licensed for class 9. On time in 41 of its last 50 runs.'),
  ('R-204', 'SH-2057', 'SV-22', 'Carrier', 'Licensed for class 9. Two drivers, so no overnight stop.'),
  ('R-301', 'SH-2063', NULL, 'Tracking', 'Missed its truck at Antwerp after a customs inspection.'),
  ('R-302', 'SH-2063', NULL, 'Contract', 'No penalty. The customer has stock for five more days.'),
  ('R-303', 'SH-2063', 'SV-31', 'Carrier', 'A direct train leaves daily. On time in 45 of its last 50 runs.'),
  ('R-304', 'SH-2063', 'SV-32', 'Carrier', 'Can collect today. On time in 48 of its last 50 runs.');
