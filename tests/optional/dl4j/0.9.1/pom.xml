<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names an old DL4J to compare with: bench/nd4j.py asks Maven for its class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pullback</groupId>
  <artifactId>old-dl4j-peer</artifactId>
  <version>0.9.1</version>

  <dependencies>
    <dependency>
      <groupId>org.deeplearning4j</groupId>
      <artifactId>deeplearning4j-nn</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.nd4j</groupId>
      <artifactId>nd4j-native</artifactId>
      <version>${project.version}</version>
    </dependency>
  </dependencies>
</project>
