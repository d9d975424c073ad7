<?xml version='1.0' encoding='utf-8'?>
<configuration>
  <version>2</version>
  <readers>
    <reader>
      <dll>gadgetron_mricore</dll>
      <classname>GadgetIsmrmrdAcquisitionMessageReader</classname>
    </reader>
    <reader>
      <dll>gadgetron_mricore</dll>
      <classname>GadgetIsmrmrdWaveformMessageReader</classname>
    </reader>
  </readers>
  <writers>
    <writer>
      <dll>gadgetron_core_writers</dll>
      <classname>ImageWriter</classname>
    </writer>
  </writers>
  <stream>
    <external>
      <execute type="python" name="mocostream.tools.external" target="run" />
      <configuration>
        <property name="chain" value="free_breathing" />
      </configuration>
    </external>
  </stream>
</configuration>
