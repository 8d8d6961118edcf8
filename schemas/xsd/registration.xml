<?xml version="1.0" encoding="UTF-8"?>
<Registration term="2026-autumn">
  <student id="S0412977">
    <name>Inês Carvalho</name>
    <email>ines@example.org</email>
  </student>
  <submitted>2026-08-24T10:02:00Z</submitted>
  <course code="CS-340" action="enrol" credits="15"/>
  <course code="MATH-210" action="audit" credits="0"/>
  <note>I am away for the first week.</note>
</Registration>
