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
      <connect address="127.0.0.1" port="9003" />
      <configuration>
        <gadget>
          <dll>mocostream</dll>
          <classname>whiten_noise</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>accumulate_shots</classname>
          <property name="shot" value="state" />
          <property name="angle_step_deg" value="null" />
          <property name="angle_sign" value="1" />
          <property name="first_angle_deg" value="0.0" />
          <property name="blade_counter" value="auto" />
          <property name="trajectory_scale" value="null" />
          <property name="fourier_sign" value="-1" />
          <property name="shift_applied" value="true" />
          <property name="wait_for_end" value="false" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>remove_oversampling</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>compress_coils</classname>
          <property name="loss" value="0.001" />
          <property name="min_channels" value="8" />
          <property name="max_channels" value="256" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>correct_gradient_delay</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>estimate_maps</classname>
          <property name="matrix" value="48" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>lapnet</classname>
          <property name="matrix" value="64" />
          <property name="rounds" value="0" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>refine_fields</classname>
          <property name="effort" value="1.0" />
          <property name="stiffness" value="1.0" />
          <property name="reference" value="null" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>recover_fields</classname>
          <property name="prior" value="total_variation" />
          <property name="strength" value="1.0" />
          <property name="iterations" value="12" />
          <property name="cg_steps" value="3" />
          <property name="penalty" value="0.01" />
          <property name="mixing_rounds" value="12" />
          <property name="mixing_threshold" value="0.06" />
          <property name="every_state" value="false" />
        </gadget>
      </configuration>
    </external>
  </stream>
</configuration>
