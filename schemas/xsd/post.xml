<?xml version="1.0" encoding="UTF-8"?>
<Post channel="campus-news" language="en-GB">
  <author>
    <name>Noor Haddad</name>
    <email>noor@example.org</email>
  </author>
  <posted>2026-05-04T08:15:00+01:00</posted>
  <title>The library stays open all night</title>
  <body>From Monday until the last exam, the second floor never closes. Bring your card.</body>
  <tag>library</tag>
  <tag>exams</tag>
  <link href="https://example.org/library/hours" title="Opening hours"/>
</Post>
